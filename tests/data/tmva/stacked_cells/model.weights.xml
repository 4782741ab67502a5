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
    <Info name="TrainingTime" value="2.78069973e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="No">None</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="InputLayout" modified="Yes">4|3</Option>
    <Option name="BatchLayout" modified="No">0|0|0</Option>
    <Option name="Layout" modified="Yes">LSTM|5|3|4|0|1,GRU|4|5|4|0|1|1,RNN|3|4|4|0|0,RESHAPE|FLAT,DENSE|4|TANH,DENSE|0|LINEAR</Option>
    <Option name="ErrorStrategy" modified="No">CROSSENTROPY</Option>
    <Option name="WeightInitialization" modified="No">XAVIER</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="ValidationSize" modified="No">20%</Option>
    <Option name="Architecture" modified="Yes">CPU</Option>
    <Option name="TrainingStrategy" modified="Yes">LearningRate=1e-2,BatchSize=20,MaxEpochs=4,TestRepetitions=1</Option>
  </Options>
  <Variables NVar="12">
    <Variable VarIndex="0" Expression="x0" Label="x0" Title="x0" Unit="" Internal="x0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x1" Label="x1" Title="x1" Unit="" Internal="x1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x2" Label="x2" Title="x2" Unit="" Internal="x2" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="3" Expression="x3" Label="x3" Title="x3" Unit="" Internal="x3" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="4" Expression="x4" Label="x4" Title="x4" Unit="" Internal="x4" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="5" Expression="x5" Label="x5" Title="x5" Unit="" Internal="x5" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="6" Expression="x6" Label="x6" Title="x6" Unit="" Internal="x6" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="7" Expression="x7" Label="x7" Title="x7" Unit="" Internal="x7" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="8" Expression="x8" Label="x8" Title="x8" Unit="" Internal="x8" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="9" Expression="x9" Label="x9" Title="x9" Unit="" Internal="x9" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="10" Expression="x10" Label="x10" Title="x10" Unit="" Internal="x10" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="11" Expression="x11" Label="x11" Title="x11" Unit="" Internal="x11" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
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
  <Weights NetDepth="6" InputDepth="4" InputHeight="1" InputWidth="3" BatchSize="1" BatchDepth="20" BatchHeight="4" BatchWidth="3" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="S" WeightDecay="0.0000000000000000e+00">
    <LSTMLayer StateSize="5" CellSize="5" InputSize="3" TimeSteps="4" RememberState="0" ReturnSequence="1">
      <InputWeights Rows="5" Columns="3">
        -7.747228146e-01  1.051040411e+00  1.418444157e+00  1.117537975e+00  -1.528873324e+00  1.339593291e+00  -2.230882198e-01  -7.674684525e-01  -1.279885411e+00  3.046409190e-01  -4.325522482e-01  -9.571526200e-02  -1.035516262e+00  -9.749084711e-01  1.451902986e+00  
      </InputWeights>
      <InputStateWeights Rows="5" Columns="3">
        -3.963085413e-01  7.940464020e-01  -5.834162235e-01  2.728889883e-01  -1.688740402e-01  -1.365485787e+00  -1.438024521e+00  2.413250320e-02  -1.278599948e-01  2.309058793e-02  -3.081207275e-01  -7.349926233e-01  -7.507331371e-01  -2.246749997e-01  5.666412413e-02  
      </InputStateWeights>
      <InputBiases Rows="5" Columns="1">
        -8.622223511e-03  1.459126174e-02  -6.464080513e-02  7.755076513e-03  3.729529679e-02  
      </InputBiases>
      <ForgetWeights Rows="5" Columns="3">
        4.555847868e-02  6.565663815e-01  1.759201735e-01  2.504771650e-01  -1.331542134e+00  3.779579997e-01  -4.060246050e-01  8.090096712e-01  1.420916557e+00  1.041438937e+00  2.870685160e-01  1.640134454e-01  1.391089201e+00  1.008796930e+00  -7.455024123e-01  
      </ForgetWeights>
      <ForgetStateWeights Rows="5" Columns="3">
        -1.518477350e-01  1.912936270e-01  -6.152802110e-01  -9.821585417e-01  -5.632452369e-01  3.378785849e-01  -3.762980103e-01  1.454865813e+00  1.154118419e+00  1.172447577e-01  3.640817404e-01  -1.467280388e-01  1.326860666e+00  -3.321551681e-01  -1.008236647e+00  
      </ForgetStateWeights>
      <ForgetBiases Rows="5" Columns="1">
        -2.967480756e-02  -2.354956232e-02  -8.377771825e-02  9.565328248e-03  -4.293794557e-02  
      </ForgetBiases>
      <CandidateWeights Rows="5" Columns="5">
        3.842956424e-01  -2.630664110e-01  1.706806272e-01  1.924873888e-01  1.361185789e+00  -8.954270482e-01  -1.915757507e-01  -3.275915235e-02  7.277969122e-01  -1.152298927e+00  -1.338051200e+00  2.183353603e-01  -9.626308680e-01  -1.148742795e+00  -6.383179128e-02  1.235887766e+00  -2.129258364e-01  8.231642246e-01  -1.228000760e+00  -5.879927874e-01  1.728626043e-01  -5.522496700e-01  -3.876413703e-01  -1.752488762e-01  -9.211620092e-01  
      </CandidateWeights>
      <CandidateStateWeights Rows="5" Columns="5">
        5.045635104e-01  1.427450776e+00  1.298416018e+00  8.653077483e-01  3.771769702e-01  1.044491529e+00  -2.473930866e-01  6.322056651e-01  1.907497942e-01  1.125504017e+00  -4.851868451e-01  3.038446307e-01  -3.090543151e-01  2.045528293e-01  3.664249778e-01  -5.566638708e-01  -6.939383149e-01  -2.912194729e-01  -5.737494230e-01  1.234005570e+00  7.091563940e-01  -5.015728474e-01  1.064100266e-01  -1.344920993e-01  1.102375388e-01  
      </CandidateStateWeights>
      <CandidateBiases Rows="5" Columns="1">
        2.654060721e-02  3.539222851e-02  6.054611877e-03  1.066271309e-02  -1.618139073e-02  
      </CandidateBiases>
      <OuputWeights Rows="5" Columns="5">
        -3.218695223e-01  -2.033443749e-01  -3.699649572e-01  1.225709841e-01  4.415354729e-01  4.705389142e-01  3.343898356e-01  -5.271808803e-02  3.052796721e-01  2.592507564e-02  4.816234708e-01  -5.687781572e-01  3.657660186e-01  8.069932461e-02  3.474988639e-01  6.453409046e-02  -7.401975393e-01  5.883095264e-01  -9.336005449e-01  -2.880052626e-01  -4.185009003e-01  5.474813581e-01  6.438468695e-01  5.742312074e-01  1.125256658e+00  
      </OuputWeights>
      <OutputStateWeights Rows="5" Columns="5">
        -4.765856564e-01  -1.198185682e+00  4.578360021e-01  6.492009163e-01  3.483261168e-01  4.201845229e-01  -8.937611580e-01  9.957937598e-01  -1.641009599e-01  6.851373315e-01  1.999627203e-01  -5.093086958e-01  -9.530816078e-01  -7.249376774e-01  1.147587076e-01  -1.003917813e+00  4.227114320e-01  -3.717438877e-01  9.991909862e-01  1.575392336e-01  7.817833424e-01  2.876462042e-01  7.761404514e-01  1.211323977e+00  2.621660531e-01  
      </OutputStateWeights>
      <OutputBiases Rows="5" Columns="1">
        4.849840421e-03  -2.421226539e-02  -6.635525078e-02  9.950745152e-04  4.757531919e-03  
      </OutputBiases>
    </LSTMLayer>
    <GRULayer StateSize="4" InputSize="5" TimeSteps="4" RememberState="0" ReturnSequence="1" ResetGateAfter="1">
      <ResetWeights Rows="4" Columns="5">
        8.359202743e-01  9.362975359e-01  -1.272050738e-01  -1.004836634e-01  1.119449258e+00  7.808002830e-01  -1.167252362e-01  4.041398168e-01  2.309685349e-01  -6.632930636e-01  -1.055471897e+00  -3.102623820e-01  -6.278393418e-02  -6.542581320e-01  -9.982689470e-02  -2.427631915e-01  1.006734848e+00  1.068621039e+00  -2.112458348e-01  5.169156194e-01  
      </ResetWeights>
      <ResetStateWeights Rows="4" Columns="5">
        -9.560647011e-01  2.839254439e-01  -2.039433457e-02  -2.286763936e-01  -6.294999719e-01  -8.907152712e-02  -1.371895194e+00  3.559060097e-01  8.010594845e-01  5.660616755e-01  -1.043378592e+00  4.698241353e-01  -1.035474762e-01  -5.336828232e-01  1.548055410e-01  -7.208522558e-01  3.467544615e-01  1.282792985e-01  8.543469906e-01  8.303251863e-01  
      </ResetStateWeights>
      <ResetBiases Rows="4" Columns="1">
        -3.976303712e-02  -7.171502709e-02  1.550312340e-02  6.851118989e-03  
      </ResetBiases>
      <UpdateWeights Rows="4" Columns="5">
        1.605449915e+00  -3.792931139e-01  -1.239998102e+00  2.406415939e-01  2.257003188e-01  -2.196821868e-01  3.084397018e-01  1.318242311e+00  1.369436383e-01  -4.727265537e-01  -4.428832233e-02  -1.859067529e-01  4.812178016e-01  2.969441116e-01  1.428233385e+00  -1.393638551e-01  3.240482509e-01  -1.487304568e-01  -1.242083460e-01  1.325182170e-01  
      </UpdateWeights>
      <UpdateStateWeights Rows="4" Columns="4">
        3.268520534e-01  -1.332112789e+00  4.069077373e-01  -2.882112563e-01  1.091833562e-01  1.624700427e+00  9.841552377e-01  1.075279117e+00  -7.848938107e-01  8.098226190e-01  6.685143113e-01  -7.942325473e-01  1.240554690e+00  1.354978681e+00  -2.046965361e-01  -1.341386676e+00  
      </UpdateStateWeights>
      <UpdateBiases Rows="4" Columns="1">
        4.284376279e-02  7.476066053e-02  6.266939640e-02  4.403077438e-02  
      </UpdateBiases>
      <CandidateWeights Rows="4" Columns="4">
        8.415307999e-01  -7.927411795e-01  -1.059145331e+00  1.118480444e+00  3.716862202e-01  -1.065982938e+00  9.196642041e-02  5.196026564e-01  -2.794146240e-01  8.389135003e-01  1.111186028e+00  -1.461422801e+00  1.717432439e-01  -9.368517995e-01  1.073167324e+00  1.018937230e+00  
      </CandidateWeights>
      <CandidateStateWeights Rows="4" Columns="4">
        -9.937463403e-01  8.050121665e-01  -1.857984513e-01  1.476238519e-01  5.509729311e-02  -6.365360618e-01  1.449503303e+00  1.772895604e-01  -1.000360847e+00  7.230572104e-01  -1.200982332e+00  -5.795498490e-01  -5.423024297e-01  -4.653305411e-01  1.828613132e-01  -6.727656722e-01  
      </CandidateStateWeights>
      <CandidateBiases Rows="4" Columns="1">
        -1.442011999e-04  1.184898894e-03  -9.501426248e-04  -3.331936197e-03  
      </CandidateBiases>
    </GRULayer>
    <RNNLayer StateSize="3" InputSize="4" TimeSteps="4" RememberState="0" ReturnSequence="0">
      <InputWeights Rows="3" Columns="4">
        -9.888216257e-01  -1.864926457e+00  -1.442923069e+00  5.625410080e-01  -4.858929515e-01  -9.328659773e-01  -7.325186133e-01  8.303318620e-01  -9.521408081e-01  6.146640182e-01  -3.309076130e-01  -6.716439128e-01  
      </InputWeights>
      <StateWeights Rows="3" Columns="3">
        1.641995668e+00  -1.106951952e+00  -2.735812962e-01  -1.250574589e-01  -1.389581412e-01  -6.617842913e-01  2.475435138e-01  2.086447179e-02  9.121731669e-02  
      </StateWeights>
      <Biases Rows="3" Columns="1">
        -9.148177691e-03  1.093988889e-03  3.798953258e-03  
      </Biases>
    </RNNLayer>
    <ReshapeLayer Depth="1" Height="1" Width="3" Flattening="1"/>
    <DenseLayer Width="4" ActivationFunction="3">
      <Weights Rows="4" Columns="3">
        5.402802825e-01  1.885837168e-01  6.512508541e-02  2.402185500e-01  1.498628855e+00  -5.967239738e-01  2.119823247e-01  6.151461005e-01  -2.116409391e-01  2.057186514e-02  -1.776618242e+00  4.341183603e-02  
      </Weights>
      <Biases Rows="4" Columns="1">
        -1.173089445e-02  -4.053193610e-03  -7.818965241e-03  2.550808946e-03  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="1" ActivationFunction="0">
      <Weights Rows="1" Columns="4">
        -8.523310423e-01  -1.609880209e+00  -5.843836069e-01  1.270979524e+00  
      </Weights>
      <Biases Rows="1" Columns="1">
        7.475933991e-03  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
