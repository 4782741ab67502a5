<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:32:46 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="2.68101692e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="No">None</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="InputLayout" modified="No">0|0|0</Option>
    <Option name="BatchLayout" modified="No">0|0|0</Option>
    <Option name="Layout" modified="Yes">DENSE|24|TANH,RESHAPE|2|3|4,CONV|3|2|3|1|1|1|0|TANH,RESHAPE|FLAT,DENSE|4|TANH,DENSE|0|LINEAR</Option>
    <Option name="ErrorStrategy" modified="No">CROSSENTROPY</Option>
    <Option name="WeightInitialization" modified="No">XAVIER</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="ValidationSize" modified="No">20%</Option>
    <Option name="Architecture" modified="Yes">CPU</Option>
    <Option name="TrainingStrategy" modified="Yes">LearningRate=1e-2,BatchSize=20,MaxEpochs=4,TestRepetitions=1</Option>
  </Options>
  <Variables NVar="5">
    <Variable VarIndex="0" Expression="x0" Label="x0" Title="x0" Unit="" Internal="x0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x1" Label="x1" Title="x1" Unit="" Internal="x1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x2" Label="x2" Title="x2" Unit="" Internal="x2" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="3" Expression="x3" Label="x3" Title="x3" Unit="" Internal="x3" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="4" Expression="x4" Label="x4" Title="x4" Unit="" Internal="x4" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Variables>
  <Spectators NSpec="1">
    <Spectator SpecIndex="0" Expression="t0+t1" Label="t0+t1" Title="t0+t1" Unit="" Internal="t0_P_t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Spectators>
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="0"/>
  <MVAPdfs/>
  <Weights NetDepth="6" InputDepth="1" InputHeight="1" InputWidth="5" BatchSize="1" BatchDepth="1" BatchHeight="20" BatchWidth="5" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="S" WeightDecay="0.0000000000000000e+00">
    <DenseLayer Width="24" ActivationFunction="3">
      <Weights Rows="24" Columns="5">
        -2.029813379e-01  -2.422709204e-02  -1.388050765e-01  -4.051643908e-01  4.646972716e-01  5.643841624e-01  -2.741068900e-01  6.965188384e-01  4.347949326e-01  -4.600970447e-01  -3.751347959e-02  -7.678627968e-01  5.372001231e-02  -1.579865962e-01  -3.118906319e-01  1.194732264e-01  -1.089088246e-01  -2.516798079e-01  5.012807995e-02  -8.449201472e-03  -7.716862559e-01  -3.914492726e-01  8.718218207e-01  1.810400933e-01  3.611216843e-01  5.823184252e-01  1.302458812e-02  2.111228406e-01  -6.329675913e-01  -1.031343117e-01  -5.552325249e-01  2.547791004e-01  -3.353247344e-01  -5.244727731e-01  3.445591927e-01  -3.755558431e-01  2.567110658e-01  -3.058730662e-01  -7.023354620e-02  -5.356395245e-01  -4.021025598e-01  -3.067201674e-01  2.033011764e-01  6.047250628e-01  -6.395082176e-02  -4.844961166e-01  4.930549264e-01  5.800871253e-01  -7.039528489e-01  4.704138041e-01  7.361944914e-01  7.642586827e-01  3.732700367e-03  -1.476039290e-01  6.632927656e-01  8.744763136e-01  3.098862767e-01  -5.591362715e-01  -1.526778787e-01  2.649322450e-01  -5.707611442e-01  -7.831246257e-01  1.890725940e-01  -4.186314642e-01  7.724973559e-01  7.532072067e-02  3.476883471e-01  -6.161125302e-01  3.401518762e-01  -6.674810499e-02  8.124778271e-01  2.164639384e-01  -7.200229168e-01  6.475954056e-01  -2.209850252e-01  -1.952942312e-01  5.988928080e-01  7.930117846e-01  -2.543371618e-01  1.404987425e-01  2.748270035e-01  3.561837971e-02  -2.015328966e-02  -1.638850123e-01  5.214483142e-01  -5.465462804e-01  1.625839025e-01  -1.517909765e-01  5.842319727e-01  1.204061285e-01  -1.289076209e-01  8.990874887e-01  -2.791885659e-02  6.872211695e-01  -3.972802162e-01  -1.771842539e-01  2.288124114e-01  7.313017547e-02  4.250559956e-02  -3.366351724e-01  4.661420584e-01  -2.864200175e-01  -1.813740730e-01  2.098215520e-01  1.970319450e-02  4.978685454e-02  -7.139839232e-02  -4.641865790e-01  -2.574431300e-01  -4.343383014e-01  -8.723095059e-02  -4.330726266e-01  2.582831383e-01  -3.721290827e-01  -4.240280092e-01  -2.368183583e-01  -1.721081436e-01  5.850410089e-02  6.291469932e-01  4.356440902e-01  
      </Weights>
      <Biases Rows="24" Columns="1">
        2.054186314e-01  -4.742007330e-02  5.691861734e-02  -2.370967530e-02  -2.190004140e-01  2.355761640e-02  1.965090483e-01  2.776161209e-02  -1.685601175e-01  -1.533329301e-02  -5.977943167e-02  1.333669126e-01  8.442639560e-02  1.063931882e-01  4.859273881e-02  3.158215433e-03  1.347146183e-01  1.673058271e-01  -1.413962394e-01  1.644738913e-01  2.527619712e-02  1.244539320e-01  -1.218864694e-01  -6.352575868e-02  
      </Biases>
    </DenseLayer>
    <ReshapeLayer Depth="2" Height="3" Width="4" Flattening="0"/>
    <ConvLayer Depth="3" FilterHeight="2" FilterWidth="3" StrideRows="1" StrideCols="1" PaddingHeight="1" PaddingWidth="0" ActivationFunction="3">
      <Weights Rows="3" Columns="12">
        -1.562768966e-01  4.347768128e-01  4.074387848e-01  5.521124601e-01  1.762470752e-01  -3.868616819e-01  -6.380950212e-01  -8.475195765e-01  5.263495445e-02  -7.506260276e-01  6.682315469e-01  7.043783069e-01  -7.853892446e-02  3.610794246e-01  -6.461881101e-02  2.124033868e-01  -1.192388311e-01  5.722397566e-01  6.742311120e-01  -2.001942247e-01  1.588239074e-01  -4.329891205e-01  -1.352883279e-01  1.119990945e+00  4.913038015e-01  -7.938359678e-02  -9.768385887e-01  -5.042989552e-02  8.532713056e-01  1.967506260e-01  -8.962134719e-01  3.361841738e-01  7.077893615e-01  5.924854279e-01  -6.157943010e-01  2.332514524e-01  
      </Weights>
      <Biases Rows="3" Columns="1">
        -4.031037539e-02  1.508435309e-01  -1.735201627e-01  
      </Biases>
    </ConvLayer>
    <ReshapeLayer Depth="1" Height="1" Width="24" Flattening="1"/>
    <DenseLayer Width="4" ActivationFunction="3">
      <Weights Rows="4" Columns="24">
        3.027354479e-01  5.243036151e-01  5.216723084e-01  -1.062929630e-02  1.310356110e-01  6.715567708e-01  -4.892646968e-01  -3.381006420e-02  -7.313226163e-02  -8.183112741e-02  -1.131258830e-01  1.103340626e+00  -2.240100354e-01  -8.181411624e-01  4.457075521e-02  -1.127493940e-02  2.093723416e-01  -5.441803932e-01  6.539211422e-02  -3.170535341e-02  3.473242521e-01  -6.002598405e-01  -3.766306341e-01  5.310891271e-01  1.219922025e-02  4.615636468e-01  -9.707955271e-02  2.513654232e-01  1.745877266e-01  -2.437651455e-01  -5.236136913e-02  -7.458230853e-01  1.601299793e-01  4.371839762e-01  3.256815374e-01  2.534689195e-02  6.876050681e-02  7.170522809e-01  4.371217638e-02  -1.787983477e-01  8.326884359e-02  9.691264629e-01  4.215261638e-01  6.481708884e-01  1.939482540e-01  -5.635182261e-01  6.110655889e-02  2.933021784e-01  1.114188582e-01  -5.202535987e-01  -1.335403025e-01  8.318033814e-02  -2.268380672e-01  -9.160450846e-02  -4.743731320e-01  1.298363507e-01  -1.012305617e-01  -2.152322680e-01  1.619247049e-01  2.397885323e-01  -3.349343687e-02  6.501377374e-02  -6.585404277e-02  6.879707575e-01  -4.100509882e-01  4.272044003e-01  3.485243917e-01  -3.588406146e-01  -2.207506001e-01  4.255004525e-01  6.672855020e-01  -9.208226204e-01  5.344120786e-02  -2.999152616e-02  4.720419645e-01  7.514892220e-01  4.076419771e-02  3.874493837e-01  -3.386185467e-01  -2.425188664e-03  4.740127362e-03  5.009924769e-01  4.746199846e-01  7.925214618e-02  2.193294317e-01  -1.234048754e-01  -1.662929505e-01  -9.094734490e-02  7.030310035e-01  7.985268235e-01  -1.850985885e-01  -6.368737221e-01  -3.526231647e-02  -6.068676114e-01  6.960745454e-01  4.732121229e-01  
      </Weights>
      <Biases Rows="4" Columns="1">
        -7.989769429e-02  -4.579474032e-02  -9.401835501e-03  -1.012578979e-01  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="1" ActivationFunction="0">
      <Weights Rows="1" Columns="4">
        -1.354290485e+00  -7.824670523e-02  -1.092441678e+00  -9.024453163e-01  
      </Weights>
      <Biases Rows="1" Columns="1">
        1.687308550e-01  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
