<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:32:44 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.23939514e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">N(x0,x2)+D(x1,x2,x3)+G(x0)+P(_V0_,_V3_)</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="InputLayout" modified="No">0|0|0</Option>
    <Option name="BatchLayout" modified="No">0|0|0</Option>
    <Option name="Layout" modified="Yes">DENSE|6|TANH,DENSE|0|LINEAR</Option>
    <Option name="ErrorStrategy" modified="No">CROSSENTROPY</Option>
    <Option name="WeightInitialization" modified="No">XAVIER</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="ValidationSize" modified="No">20%</Option>
    <Option name="Architecture" modified="Yes">CPU</Option>
    <Option name="TrainingStrategy" modified="Yes">LearningRate=1e-2,BatchSize=20,MaxEpochs=4,TestRepetitions=1</Option>
  </Options>
  <Variables NVar="4">
    <Variable VarIndex="0" Expression="x0" Label="x0" Title="x0" Unit="" Internal="x0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x1" Label="x1" Title="x1" Unit="" Internal="x1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x2" Label="x2" Title="x2" Unit="" Internal="x2" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="3" Expression="x3" Label="x3" Title="x3" Unit="" Internal="x3" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Variables>
  <Spectators NSpec="1">
    <Spectator SpecIndex="0" Expression="t0+t1" Label="t0+t1" Title="t0+t1" Unit="" Internal="t0_P_t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Spectators>
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="4">
    <Transform Name="Normalize" UseOffsetOrNot="UseOffset">
      <Selection>
        <Input NInputs="2">
          <Input Type="Variable" Label="x0" Expression="x0"/>
          <Input Type="Variable" Label="x2" Expression="x2"/>
        </Input>
        <Output NOutputs="2">
          <Output Type="Variable" Label="x0" Expression="x0"/>
          <Output Type="Variable" Label="x2" Expression="x2"/>
        </Output>
      </Selection>
      <Class ClassIndex="0">
        <Ranges>
          <Range Index="0" Min="-1.2925146818161011e+00" Max="1.2827146053314209e+00"/>
          <Range Index="1" Min="-7.2682647705078125e+00" Max="4.9984970092773438e+00"/>
        </Ranges>
      </Class>
      <Class ClassIndex="1">
        <Ranges>
          <Range Index="0" Min="-1.3789408206939697e+00" Max="5.2663764953613281e+00"/>
          <Range Index="1" Min="-5.7566790580749512e+00" Max="4.6758270263671875e+00"/>
        </Ranges>
      </Class>
      <Class ClassIndex="2">
        <Ranges>
          <Range Index="0" Min="-1.3789408206939697e+00" Max="5.2663764953613281e+00"/>
          <Range Index="1" Min="-7.2682647705078125e+00" Max="4.9984970092773438e+00"/>
        </Ranges>
      </Class>
    </Transform>
    <Transform Name="Decorrelation">
      <Selection>
        <Input NInputs="3">
          <Input Type="Variable" Label="x1" Expression="x1"/>
          <Input Type="Variable" Label="x2" Expression="x2"/>
          <Input Type="Variable" Label="x3" Expression="x3"/>
        </Input>
        <Output NOutputs="3">
          <Output Type="Variable" Label="x1" Expression="x1"/>
          <Output Type="Variable" Label="x2" Expression="x2"/>
          <Output Type="Variable" Label="x3" Expression="x3"/>
        </Output>
      </Selection>
      <Matrix Rows="3" Columns="3">
        4.450798147337867e-01 -2.631374837866371e-01 -5.921991741393372e-03 -2.631374837866371e-01 3.703757921573053e+00 -2.339290970895981e-01 -5.921991741393372e-03 -2.339290970895981e-01 6.706604006776575e-01 
      </Matrix>
      <Matrix Rows="3" Columns="3">
        4.396286456957521e-01 -1.514081945329736e-01 -7.350673884481637e-02 -1.514081945329736e-01 3.129506595606818e+00 -2.225863490905937e-01 -7.350673884481637e-02 -2.225863490905937e-01 1.584960646223219e+00 
      </Matrix>
      <Matrix Rows="3" Columns="3">
        4.378621817157720e-01 -1.936093153873078e-01 -1.051411981461931e-02 -1.936093153873078e-01 3.327988258115713e+00 -2.521510367952848e-01 -1.051411981461931e-02 -2.521510367952848e-01 7.995752686657659e-01 
      </Matrix>
    </Transform>
    <Transform Name="Gauss" FlatOrGauss="Gauss">
      <Selection>
        <Input NInputs="1">
          <Input Type="Variable" Label="x0" Expression="x0"/>
        </Input>
        <Output NOutputs="1">
          <Output Type="Variable" Label="x0" Expression="x0"/>
        </Output>
      </Selection>
      <Variable VarIndex="0">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var0 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var0_cls0_original" NBins="16" XMin="-9.7408884763717651e-01" XMax="-1.9893801212310791e-01" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -9.74088848e-01 -9.73988831e-01 -9.29381907e-01 -9.09651041e-01 -8.83845448e-01 -8.59876394e-01 -8.48320961e-01 -8.29935312e-01 -8.10479045e-01 -7.85107195e-01 -7.54504025e-01 -7.37515032e-01 -6.91082895e-01 -6.48407578e-01 -6.10323071e-01 -5.36041141e-01 -1.98938012e-01 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
        <CumulativePDF_cls1>
          <PDF Name="GaussTransform var0 cls1" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var0_cls1_original" NBins="16" XMin="-1.0001000165939331e+00" XMax="1.0000000000000000e+00" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -1.00010002e+00 -1.00000000e+00 -9.31753457e-01 -9.06926990e-01 -8.77720058e-01 -8.54394734e-01 -8.29629838e-01 -8.06064367e-01 -7.79050946e-01 -7.45795250e-01 -7.21899986e-01 -6.68244004e-01 -6.21260107e-01 -5.58481514e-01 -4.53245401e-01 -3.07044208e-01 1.00000000e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls1>
        <CumulativePDF_cls2>
          <PDF Name="GaussTransform var0 cls2" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var0_cls2_original" NBins="31" XMin="-1.0001000165939331e+00" XMax="1.0000000000000000e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -1.00010002e+00 -1.00000000e+00 -9.56062376e-01 -9.31725621e-01 -9.20142174e-01 -9.07888710e-01 -8.92601013e-01 -8.79548907e-01 -8.71005595e-01 -8.56179118e-01 -8.49200249e-01 -8.39901209e-01 -8.29629838e-01 -8.19996059e-01 -8.07116270e-01 -7.96496987e-01 -7.84859359e-01 -7.68286407e-01 -7.54022062e-01 -7.41758049e-01 -7.24527240e-01 -7.01642752e-01 -6.75091565e-01 -6.62902176e-01 -6.27901196e-01 -6.14350498e-01 -5.88189125e-01 -5.53568780e-01 -4.54050004e-01 -3.74634683e-01 -2.33569443e-01 1.00000000e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls2>
      </Variable>
    </Transform>
    <Transform Name="PCA">
      <Selection>
        <Input NInputs="2">
          <Input Type="Variable" Label="x0" Expression="x0"/>
          <Input Type="Variable" Label="x3" Expression="x3"/>
        </Input>
        <Output NOutputs="2">
          <Output Type="Variable" Label="x0" Expression="x0"/>
          <Output Type="Variable" Label="x3" Expression="x3"/>
        </Output>
      </Selection>
      <Statistics Class="Signal" ClassIndex="0" NRows="2">
        1.42540379e-02 1.43321615e+00 
      </Statistics>
      <Statistics Class="Background" ClassIndex="1" NRows="2">
        2.43194382e-01 6.35379502e-01 
      </Statistics>
      <Statistics Class="Combined" ClassIndex="2" NRows="2">
        1.28724210e-01 1.03429782e+00 
      </Statistics>
      <Eigenvectors Class="Signal" ClassIndex="0" NRows="2" NCols="2">
        4.30732944e-01 -9.02479435e-01 9.02479435e-01 4.30732944e-01 
      </Eigenvectors>
      <Eigenvectors Class="Background" ClassIndex="1" NRows="2" NCols="2">
        9.66207300e-01 2.57766276e-01 2.57766276e-01 -9.66207300e-01 
      </Eigenvectors>
      <Eigenvectors Class="Combined" ClassIndex="2" NRows="2" NCols="2">
        6.72513297e-01 -7.40085039e-01 7.40085039e-01 6.72513297e-01 
      </Eigenvectors>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights NetDepth="2" InputDepth="1" InputHeight="1" InputWidth="4" BatchSize="1" BatchDepth="1" BatchHeight="20" BatchWidth="4" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="S" WeightDecay="0.0000000000000000e+00">
    <DenseLayer Width="6" ActivationFunction="3">
      <Weights Rows="6" Columns="4">
        -8.196557760e-01  -9.909233451e-01  -1.296804667e+00  -3.767449856e-01  6.097139120e-01  -5.526428223e-01  -3.498494327e-01  -1.047520041e+00  -4.463477135e-01  -2.399659902e-01  1.033924818e+00  3.105463982e-01  2.973897941e-02  -4.906517863e-01  -6.202496886e-01  -6.129721403e-01  -9.427058101e-01  1.309591770e+00  1.225473732e-02  -3.016628325e-01  5.892176628e-01  1.084073782e+00  -1.530488372e+00  -7.349863648e-01  
      </Weights>
      <Biases Rows="6" Columns="1">
        3.426045552e-02  -7.625900209e-02  -8.840148151e-02  -3.625499457e-02  1.212661490e-01  -4.745636135e-02  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="1" ActivationFunction="0">
      <Weights Rows="1" Columns="6">
        -5.004976392e-01  -8.774473071e-01  -1.097795725e+00  -3.249061406e-01  -9.196646214e-01  -3.398896754e-01  
      </Weights>
      <Biases Rows="1" Columns="1">
        3.089538775e-02  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
